"""FCOS (Tian et al., 2019; in its form of 2020): a whole detector, from a head and the public parts alone."""

from .head import FCOSHead

__all__ = ["FCOSHead"]

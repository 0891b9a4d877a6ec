"""The smallest plugin worth copying. Importing a module registers what it defines."""

from . import backbone, head, hook, loss, step, table, transform

__all__ = ["backbone", "head", "hook", "loss", "step", "table", "transform"]

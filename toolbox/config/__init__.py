"""From a config file and command-line overrides to checked, read-only settings."""

from toolbox.config.loading import load_config
from toolbox.config.plugins import import_plugins
from toolbox.config.settings import Config, declare_setting

__all__ = ["Config", "declare_setting", "import_plugins", "load_config"]

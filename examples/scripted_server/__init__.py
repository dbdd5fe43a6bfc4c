"""A local stand-in for a model provider. No model runs: every answer comes from the script in script.py."""

from .server import ScriptedServer

__all__ = ["ScriptedServer"]

"""The command line. Commands import what they need when they run, so that --help is quick."""

from streamcm.cli.main import main

__all__ = ["main"]

"""The order of the passes. A target is a flat list of them: those of `stages`, with its own in between."""

from .manager import Compilation, Pass, Pipeline, differentiate, is_enabled, on_bodies, run_pipeline

__all__ = ["Compilation", "Pass", "Pipeline", "differentiate", "is_enabled", "on_bodies", "run_pipeline"]

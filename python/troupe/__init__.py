"""Troupe: asynchronous reinforcement-learning post-training for language models. docs/python.md is the manual."""

from troupe._commands import check, evaluate, train
from troupe._errors import InputError, RunError
from troupe._grader import grade
from troupe._run import Run

__all__ = ["InputError", "Run", "RunError", "check", "evaluate", "grade", "train"]

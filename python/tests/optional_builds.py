"""Skips the tests of what this build leaves out."""

import pytest

import pilum


def need_datafusion():
    if not hasattr(pilum._pilum, "DataFusionTable"):
        pytest.skip("this build lacks DataFusion: use scripts/test --all")

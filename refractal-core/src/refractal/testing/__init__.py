"""The conformance kit: rules that an adapter, generator, effect, policy or backend must keep."""

from refractal.testing.checking import Verdict, check_adapter, check_catalog
from refractal.testing.suites import (
    AdapterSuite,
    BackendSuite,
    EffectSuite,
    GeneratorSuite,
    PolicySuite,
)

__all__ = [
    "AdapterSuite",
    "BackendSuite",
    "EffectSuite",
    "GeneratorSuite",
    "PolicySuite",
    "Verdict",
    "check_adapter",
    "check_catalog",
]

from .adapter import LiberoAdapter as LiberoAdapter
from .benchmark import PerturbableBenchmark as PerturbableBenchmark

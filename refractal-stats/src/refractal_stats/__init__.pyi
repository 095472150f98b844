from .comparing.analysis import compare as compare
from .comparison import Comparison as Comparison
from .power import plan_power as plan_power
from .importing.storing import import_results as import_results

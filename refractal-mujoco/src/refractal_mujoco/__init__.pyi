from .adapter import MujocoAdapter as MujocoAdapter
from .edits import editing as editing
from .health import has_diverged as has_diverged
from .health import quieten_warnings as quieten_warnings
from .primitives import MujocoPrimitives as MujocoPrimitives

from .adapter import MujocoAdapter as MujocoAdapter
from .primitives import MujocoPrimitives as MujocoPrimitives

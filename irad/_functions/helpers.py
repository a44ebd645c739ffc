from .._tree.flat_leaves import leaves as leaves
from .._tree.stop_gradient import stop_gradient as stop_gradient
from .zeros import make_zero as make_zero

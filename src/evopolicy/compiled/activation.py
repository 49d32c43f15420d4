from evopolicy.compiled.layers import SATURATION as SATURATION  # STUB
from evopolicy.compiled.layers import rational_tanh as rational_tanh  # STUB

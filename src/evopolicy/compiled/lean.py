from evopolicy.compiled.kernel import lean as lean  # STUB
from evopolicy.compiled.splitmix import below as below  # STUB
from evopolicy.compiled.splitmix import chance as chance  # STUB
from evopolicy.compiled.splitmix import draw_seeds as draw_seeds  # STUB
from evopolicy.compiled.splitmix import normal as normal  # STUB
from evopolicy.compiled.splitmix import uniform as uniform  # STUB

from evopolicy.search.parts import Brood as Brood  # STUB
from evopolicy.search.parts import Lineage as Lineage  # STUB
from evopolicy.search.parts import Moment as Moment  # STUB
from evopolicy.search.parts import Result as Result  # STUB
from evopolicy.search.parts import State as State  # STUB
from evopolicy.search.parts import Strategy as Strategy  # STUB

from evopolicy.studies.covid.history import HORIZON as HORIZON  # STUB
from evopolicy.studies.covid.history import MAXIMA as MAXIMA  # STUB
from evopolicy.studies.covid.history import NAMES as NAMES  # STUB
from evopolicy.studies.covid.history import WINDOW as WINDOW  # STUB

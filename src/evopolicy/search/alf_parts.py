# STUB
from evopolicy.search.species import AlfSettings
from evopolicy.search.strategy import Moment as Moment

Settings = AlfSettings

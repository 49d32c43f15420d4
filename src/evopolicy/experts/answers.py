from evopolicy.experts.sources import Answers as Answers  # STUB
from evopolicy.experts.sources import Language as Language  # STUB
from evopolicy.experts.sources import ask_function as ask_function  # STUB

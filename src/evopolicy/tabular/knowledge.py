from evopolicy.tabular.models import MODEL_SEED as MODEL_SEED  # STUB
from evopolicy.tabular.models import FittedModels

Knowledge = FittedModels

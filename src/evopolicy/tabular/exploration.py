from evopolicy.tabular.prescribing import PROPENSITY as PROPENSITY  # STUB

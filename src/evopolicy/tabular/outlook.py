from evopolicy.tabular.prescribing import Outlook as Outlook  # STUB

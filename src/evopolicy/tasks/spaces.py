from evopolicy.tasks.coding import Space as Space  # STUB
from evopolicy.tasks.coding import scaled_down as scaled_down  # STUB

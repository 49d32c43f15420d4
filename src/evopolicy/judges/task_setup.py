from evopolicy.judges.episodes import calibrate as calibrate  # STUB
from evopolicy.judges.rollout_workers import open_worker as open_worker  # STUB

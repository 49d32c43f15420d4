from evopolicy.policies.timed_policy import describe_schedules as describe_schedules  # STUB

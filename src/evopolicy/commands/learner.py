from evopolicy.commands.learn import Learner as Learner  # STUB

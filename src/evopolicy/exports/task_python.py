from evopolicy.exports.python import *  # noqa: F403  # STUB

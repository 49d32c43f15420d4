from evopolicy.exports.onnx import *  # noqa: F403  # STUB

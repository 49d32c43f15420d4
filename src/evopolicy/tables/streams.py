from evopolicy.tables.files import check_stream_name as check_stream_name  # STUB
from evopolicy.tables.files import read_batches as read_batches  # STUB
from evopolicy.tables.files import write_batches as write_batches  # STUB

from .seed_buffer import SeedBuffer
from .seed_buffer import is_ignored as is_ignored
from .seed_buffer import with_zeros as with_zeros

SeedStream = SeedBuffer

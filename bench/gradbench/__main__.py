import sys

from .protocol import serve

serve(sys.stdin, sys.stdout)

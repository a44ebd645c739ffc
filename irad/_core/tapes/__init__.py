"""The tape as a value of compiled code: its type, what it holds, and how a cotangent reaches it."""

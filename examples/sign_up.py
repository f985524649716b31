"""Signs up the first name, and looks up the others: sign_up.py NEW_NAME NAME...

Needs BLOOMGATE_URL, and a DATABASE_URL with the table users (name text).
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress

import psycopg
import redis

gate = redis.Redis.from_url(os.environ["BLOOMGATE_URL"], socket_timeout=5)
call: Callable[..., object] = gate.execute_command
db = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)


def sign_up(name: str) -> None:
    with db.transaction():  # If the add fails, the row is rolled back.
        db.execute("INSERT INTO users (name) VALUES (%s)", [name])
        call("BF.ADD", "users", name)


def exists(name: str) -> bool:
    with suppress(redis.RedisError):  # Without the guard, ask the database.
        if call("BF.GUARD", "users", name) == 0:
            return False
    row = db.execute("SELECT 1 FROM users WHERE name = %s", [name]).fetchone()
    return row is not None


if __name__ == "__main__":
    sign_up(sys.argv[1])
    for visitor in sys.argv[2:]:
        print(visitor, "exists" if exists(visitor) else "is unknown")

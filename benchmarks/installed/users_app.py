"""Needs `fastapi-users[sqlalchemy]`, `asyncpg` and `uvicorn`. Run as a script, it fills its database."""

import asyncio
import os
import uuid
from typing import Annotated

from fastapi import Depends, FastAPI
from fastapi_users import BaseUserManager, FastAPIUsers, UUIDIDMixin, authentication, db, schemas
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase

import runopsy_replay as rr

KEY = os.environ.get("SECRET_KEY", "for development, and long enough for that")
engine = create_async_engine("postgresql+asyncpg:///postgres")
sessions = async_sessionmaker(engine, expire_on_commit=False)


class Base(DeclarativeBase):
    pass


class User(db.SQLAlchemyBaseUserTableUUID, Base):
    pass


class Manager(UUIDIDMixin, BaseUserManager):
    reset_password_token_secret = verification_token_secret = KEY


async def table():
    async with sessions() as session:
        yield db.SQLAlchemyUserDatabase(session, User)


async def manager(users: Annotated[object, Depends(table)]):
    return Manager(users)


backend = authentication.AuthenticationBackend(
    "jwt", authentication.BearerTransport("login"), lambda: authentication.JWTStrategy(KEY, 5)
)
users, app = FastAPIUsers(manager, [backend]), FastAPI()
app.add_middleware(rr.CaptureASGI, capture=rr.Capture("bundles"))
app.include_router(users.get_auth_router(backend))
app.include_router(users.get_register_router(schemas.BaseUser[uuid.UUID], schemas.BaseUserCreate))
app.include_router(users.get_reset_password_router())
app.include_router(users.get_verify_router(schemas.BaseUser[uuid.UUID]))
app.include_router(users.get_users_router(schemas.BaseUser[uuid.UUID], schemas.BaseUserUpdate), prefix="/users")


async def fill():
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    async for rows in table():
        await Manager(rows).create(schemas.BaseUserCreate(email="maria.okafor@example.org", password="correct horse 9"))


if __name__ == "__main__":
    asyncio.run(fill())

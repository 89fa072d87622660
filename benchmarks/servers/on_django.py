"""Django with its ORM, its sessions and its CSRF check."""

import json
import os
import sys
from urllib.parse import urlsplit

import bugs
import django
import shops
from django.conf import settings
from django.core.wsgi import get_wsgi_application

import runopsy_replay as rr

url = urlsplit(shops.DATABASE)
POSTGRES = {"ENGINE": "django.db.backends.postgresql", "NAME": url.path[1:], "USER": url.username or ""}
POSTGRES |= {"HOST": url.hostname, "PORT": url.port or ""}
SQLITE = {"ENGINE": "django.db.backends.sqlite3", "NAME": shops.DATABASE}
settings.configure(
    SECRET_KEY=os.environ.get("SECRET_KEY", "the checkout's own key"),
    ALLOWED_HOSTS=["*"],
    ROOT_URLCONF=__name__,
    DATABASES={"default": POSTGRES if url.scheme else SQLITE},
    INSTALLED_APPS=[f"django.contrib.{name}" for name in ("auth", "contenttypes", "sessions")],
    SESSION_ENGINE=f"django.contrib.sessions.backends.{os.environ['SIGN_IN']}",
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
    ],
)
if os.environ["DRIVER"] == "psycopg2":  # Django takes psycopg 3 wherever that can be imported.
    newer, sys.modules["psycopg"] = sys.modules.get("psycopg"), None
    __import__("django.db.backends.postgresql.base")
    sys.modules.pop("psycopg") if newer is None else sys.modules.update(psycopg=newer)
django.setup()

from django import http, urls  # noqa: E402
from django.contrib import auth  # noqa: E402
from django.contrib.auth.decorators import login_required  # noqa: E402
from django.db import connection, models  # noqa: E402
from django.middleware.csrf import get_token  # noqa: E402
from django.views.decorators.csrf import csrf_exempt  # noqa: E402


class Order(models.Model):
    user_id, cents, note, made = (
        models.IntegerField(),
        models.IntegerField(),
        models.TextField(),
        models.DateTimeField(),
    )

    class Meta:
        app_label, db_table = "shop", "orders"


class Coupon(models.Model):
    code = models.TextField(primary_key=True)

    class Meta:
        app_label, db_table = "shop", "coupons"


class Shop(shops.Shop):
    async def order(self, user, number):
        return Order.objects.filter(id=number, user_id=user).values().first()

    async def add_coupon(self, code):
        Coupon.objects.create(code=code)

    async def rows(self, sql, *args):
        with connection.cursor() as cursor:
            cursor.execute(sql.replace("?", "%s"), args)
            return cursor.fetchall()


@csrf_exempt
def login(request):
    given = json.loads(request.body)
    auth.login(request, auth.authenticate(username=given["email"], password=given["password"]))
    return http.JsonResponse({"token": get_token(request)})


@login_required
def serve(request, name):
    return http.JsonResponse({"result": bugs.run(name, Shop(), request.user.id, json.loads(request.body))})


urlpatterns = [urls.path("login", login), urls.path("bugs/<name>", serve)]
app = rr.CaptureWSGI(get_wsgi_application(), rr.Capture("bundles", settings=["DRIVER", "SIGN_IN"]))

if __name__ == "__main__":
    from django.core.management import call_command

    call_command("migrate", verbosity=0)
    auth.get_user_model().objects.create_user(sys.argv[1], sys.argv[1], sys.argv[2])

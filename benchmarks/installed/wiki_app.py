"""Needs `wiki` and `gunicorn`. Run as a script, it fills its database."""

import os

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.urls import include, path

import runopsy_replay as rr

CONTRIB = ("auth", "contenttypes", "sessions", "messages", "sites", "humanize", "staticfiles", "admin")
PROCESSORS = ["django.contrib.auth.context_processors.auth", "django.template.context_processors.request"]
PROCESSORS += ["django.contrib.messages.context_processors.messages", "sekizai.context_processors.sekizai"]
settings.configure(
    SECRET_KEY=os.environ.get("SECRET_KEY", "for development"),
    ALLOWED_HOSTS=["*"],
    ROOT_URLCONF=__name__,
    SITE_ID=1,
    STATIC_URL="/static/",
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres"}},
    INSTALLED_APPS=[
        *(f"django.contrib.{name}" for name in CONTRIB),
        "django_nyt",
        "mptt",
        "sekizai",
        "sorl.thumbnail",
        "wiki",
    ],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
    ],
    TEMPLATES=[
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "APP_DIRS": True,
            "OPTIONS": {"context_processors": PROCESSORS},
        }
    ],
)
app = rr.CaptureWSGI(get_wsgi_application(), "bundles")
urlpatterns = [path("notifications/", include("django_nyt.urls")), path("", include("wiki.urls"))]

if __name__ == "__main__":
    from django.contrib.auth.models import User
    from django.core.management import call_command
    from wiki.models import URLPath

    call_command("migrate", verbosity=0)
    User.objects.create_superuser("maria", "maria.okafor@example.org", "correct horse 9")
    root = URLPath.create_root(title="Home", content="Welcome")
    URLPath.create_urlpath(root, "holidays", title="Holidays", content="We rest in *August*.")

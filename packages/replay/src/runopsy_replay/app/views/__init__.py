"""One module for each part of the app. A view reads its request, calls operations, and names a template."""

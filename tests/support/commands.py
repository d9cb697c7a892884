import io
import json

from django.core.management import call_command


def resicache(*arguments):
    """What `manage.py resicache` prints."""
    output = io.StringIO()
    call_command("resicache", *arguments, stdout=output)
    return output.getvalue()


def resicache_json(*arguments):
    return json.loads(resicache(*arguments, "--json"))

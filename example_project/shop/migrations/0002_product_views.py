from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("shop", "0001_initial")]

    operations = [
        migrations.AddField("product", "views", models.PositiveIntegerField(default=0)),
        migrations.AddField("product", "last_viewed", models.DateTimeField(blank=True, null=True)),
    ]

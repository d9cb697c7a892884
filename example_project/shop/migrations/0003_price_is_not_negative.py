from django.core.validators import MinValueValidator
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("shop", "0002_product_views")]

    operations = [
        migrations.AlterField(
            "product", "price", models.DecimalField(decimal_places=2, max_digits=8, validators=[MinValueValidator(0)])
        ),
        migrations.AddConstraint(
            "product", models.CheckConstraint(condition=models.Q(price__gte=0), name="price_is_not_negative")
        ),
    ]

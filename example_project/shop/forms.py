from django import forms

from .models import Product


class PriceForm(forms.ModelForm):
    class Meta:
        model = Product
        fields = ("price",)

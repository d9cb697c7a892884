"""`shared=True`: one copy for all who pass a view's access checks."""

import pytest
from django.contrib.auth.decorators import login_required
from django.contrib.auth.models import Group, User
from django.urls import clear_url_caches
from rest_framework import authentication, permissions, serializers, throttling, viewsets
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.response import Response
from rest_framework.routers import SimpleRouter

from django_resicache.decorators import cache_page
from tests.support.site import MIDDLEWARE, is_hit, status, template_response, urlpatterns
from tests.support.site import site_fixture as site_fixture

from .ways import PAGE_CACHE

pytestmark = pytest.mark.django_db(transaction=True)

shared = cache_page(60, shared=True)
revoked = set()


class Token(authentication.TokenAuthentication):
    def authenticate_credentials(self, key):
        if key in revoked:
            raise AuthenticationFailed
        return User(pk=int(key), username=key), key


class ApiKey(authentication.BaseAuthentication):
    def authenticate(self, request):
        key = request.headers.get("X-Api-Key")
        return key and Token().authenticate_credentials(key)


class ThreeAMinute(throttling.UserRateThrottle):
    rate = "3/min"


class GroupSerializer(serializers.ModelSerializer):
    class Meta:
        model = Group
        fields = ("name",)


class Groups(viewsets.ModelViewSet):
    queryset, serializer_class = Group.objects.all(), GroupSerializer
    authentication_classes = (Token, ApiKey, authentication.SessionAuthentication)
    permission_classes, throttle_classes = (permissions.IsAuthenticated,), (ThreeAMinute,)


@pytest.fixture
def mount(site, settings):
    settings.MIDDLEWARE = [*MIDDLEWARE, PAGE_CACHE]
    Group.objects.create(pk=1, name="tea")
    revoked.clear()

    def mount(decorator=shared, **members):
        router = SimpleRouter()
        router.register("groups", decorator(type("Cached", (Groups,), members)))
        urlpatterns[:] = router.urls
        clear_url_caches()
        return lambda token, url="/groups/": site.get(url, Authorization=f"Token {token}")

    return mount


@pytest.mark.parametrize("url", ["/groups/", "/groups/1/"])
def test_twenty_tokens_share_one_copy(site, backend, mount, url):
    get = mount()
    responses = [get(token, url) for token in range(20)]
    responses += [site.get(url, X_Api_Key="20"), site.visitor("ann").get(url)]
    assert [is_hit(response) for response in responses] == [False] + [True] * 21
    assert all(b"tea" in response.content and "private" in response["Cache-Control"] for response in responses)
    assert len(backend.keys("resicache.page.*")) == 1


def test_authentication_permissions_and_throttles_run_on_hits(site, mount):
    get = mount()
    assert [get(1).status_code for _ in range(4)] == [200, 200, 200, 429]
    assert is_hit(get(2))
    revoked.add("2")
    assert get(2).status_code == site.get("/groups/").status_code == 401


@pytest.mark.parametrize(
    "read",
    [
        lambda request: request.user.username,
        lambda request: request.auth,
        lambda request: request._request.user.username,
        lambda request: request.headers["Authorization"][-1],
    ],
)
@pytest.mark.parametrize("vary_on", [None, lambda request: "tenant"])
def test_a_render_that_asks_who_it_is_for_is_not_stored(backend, mount, read, vary_on):
    get = mount(cache_page(60, shared=True, vary_on=vary_on), list=lambda self, request: Response(read(request)))
    assert [get(token).json() for token in "121"] == list("121")
    assert not backend.keys("resicache.page.*")


def test_an_objects_permission_is_never_skipped(mount):
    class Owns(permissions.IsAuthenticated):
        def has_object_permission(self, request, view, group):
            return request.user.pk == group.pk

    get = mount(permission_classes=[Owns])
    assert [get(token, "/groups/1/").status_code for token in (1, 2, 1)] == [200, 403, 200]


def test_vary_on_gives_each_tenant_one_copy(mount):
    get = mount(cache_page(60, shared=True, vary_on=lambda request: request.user.pk % 2))
    assert [is_hit(get(token)) for token in range(4)] == [False, False, True, True]


@pytest.mark.parametrize("holder", [lambda request: request, lambda request: request._request], ids=["api", "django"])
def test_a_tenant_that_a_permission_has_set_keeps_copies_apart(mount, holder):
    class SetsTenant(permissions.IsAuthenticated):
        def has_permission(self, request, view):
            holder(request).tenant = Group(pk=request.user.pk % 2)
            return True

    get = mount(permission_classes=[SetsTenant], list=lambda self, request: Response(request.tenant.pk))
    responses = [get(token) for token in range(4)]
    assert [response.json() for response in responses] == [0, 1, 0, 1]
    assert [is_hit(response) for response in responses] == [False, False, True, True]


def test_members_share_a_page_behind_login_required(site):
    site.serve(lambda view: login_required(shared(view)), lambda request: template_response(request, "news"))
    assert [is_hit(site.visitor(name).get()) for name in ("ann", "bob")] == [False, True]
    assert site.get().status_code == 302


@pytest.mark.parametrize("source", ["{{ user }}", "{{ id }}"])
def test_a_template_that_names_the_member_is_not_stored(site, source):
    def body(request):
        return template_response(request, source, id=lambda: request.session["_auth_user_id"])

    site.serve(lambda view: login_required(cache_page(60, shared=True)(view)), body)
    ann, bob = site.visitor("ann").get(), site.visitor("bob").get()
    assert status(ann) == "fwd=miss; detail=user"
    assert ann.content != bob.content


def test_what_middleware_read_still_keeps_copies_apart(site):
    site.hooks["request"] = lambda request: setattr(request, "org", request.headers["Org"])
    site.serve(shared, lambda request: request.org)
    assert [site.text(Org=org) for org in "abab"] == list("abab")

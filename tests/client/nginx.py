from tests.support.real import need

_CONFIGURATION = """
daemon off;
pid nginx.pid;
error_log stderr;
events {}
http {
    access_log access.log;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp;
    include conf.d/*.conf;
}
"""


def nginxCommand(directory, site):
    """Write a configuration that keeps nginx within `directory`, and give its command line."""
    (directory / "conf.d").mkdir()
    (directory / "conf.d" / "site.conf").write_text(site)
    (directory / "nginx.conf").write_text(_CONFIGURATION)
    return [need("nginx"), "-e", "stderr", "-p", str(directory), "-c", "nginx.conf"]

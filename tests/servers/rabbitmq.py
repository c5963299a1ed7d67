from tests.servers.server import Server, find_program, free_port


class _PortMapper(Server):
    """Erlang's epmd. Left alone, a node would share the machine's, or start one that outlives it."""

    def command(self):
        return [find_program("epmd"), "-address", self.host, "-port", self.port]


class RabbitMQ(Server):
    """Keywords are rabbitmq.conf settings, such as `consumer_timeout=5000`."""

    def __init__(self, **settings):
        super().__init__(**settings)
        self._port_mapper = _PortMapper()
        self._distribution_port = free_port()

    @property
    def url(self):
        return f"amqp://guest:guest@{self.host}:{self.port}/%2F"

    def prepare(self):
        settings = {
            "listeners.tcp.1": f"{self.host}:{self.port}",
            "distribution.listener.interface": self.host,
            **self.settings,
        }
        lines = [f"{name} = {value}\n" for name, value in settings.items()]
        (self.folder / "rabbitmq.conf").write_text("".join(lines))
        (self.folder / "enabled_plugins").write_text("[].\n")
        (self.folder / "rabbitmq-env.conf").touch()

    def command(self):
        # The one on Debian's PATH is a wrapper that switches to the system's account and files.
        return [find_program("rabbitmq-server", "/usr/lib/rabbitmq/bin")]

    def environment(self):
        return {
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": self.host,
            "ERL_EPMD_PORT": str(self._port_mapper.port),
            "RABBITMQ_NODENAME": f"test{self.port}@localhost",
            "RABBITMQ_DIST_PORT": str(self._distribution_port),
            "RABBITMQ_CONF_ENV_FILE": f"{self.folder}/rabbitmq-env.conf",
            "RABBITMQ_CONFIG_FILE": f"{self.folder}/rabbitmq.conf",
            "RABBITMQ_CONFIG_FILES": f"{self.folder}/conf.d",
            "RABBITMQ_ADVANCED_CONFIG_FILE": f"{self.folder}/advanced.config",
            "RABBITMQ_ENABLED_PLUGINS_FILE": f"{self.folder}/enabled_plugins",
            "RABBITMQ_MNESIA_BASE": f"{self.folder}/data",
            "RABBITMQ_LOG_BASE": str(self.folder),
            "RABBITMQ_LOGS": "-",
            # Idle schedulers would otherwise spin, and starve the tests.
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+sbwt none +sbwtdcpu none +sbwtdio none",
        }

    def start(self):
        self.command()  # so that a machine without RabbitMQ reports that, not epmd
        self._port_mapper.start()
        return super().start()

    def close(self):
        super().close()
        self._port_mapper.close()

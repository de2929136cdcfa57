"""The least conch server and client that can log in. The benchmarks use them too."""

import warnings

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from twisted.conch.avatar import ConchUser
from twisted.conch.error import ValidPublicKey
from twisted.conch.ssh import connection, factory, keys, transport, userauth
from twisted.cred.credentials import ISSHPrivateKey
from twisted.cred.portal import Portal
from twisted.internet.defer import succeed

warnings.filterwarnings("ignore", "DSA is deprecated")  # conch names it whenever it reads a key


def newKey():
    return keys.Key(Ed25519PrivateKey.generate())


class Anyone:
    """A realm and checker that let any key in, to an account that can do nothing."""

    credentialInterfaces = (ISSHPrivateKey,)

    def requestAvatarId(self, credentials):
        if not credentials.signature:
            raise ValidPublicKey()
        return credentials.username

    def requestAvatar(self, name, mind, *interfaces):
        return interfaces[0], ConchUser(), lambda: None


def serverFactory(protocol):
    key, server = newKey(), factory.SSHFactory()
    server.protocol = protocol
    server.privateKeys, server.publicKeys = {key.sshType(): key}, {key.sshType(): key.public()}
    server.portal = Portal(Anyone(), [Anyone()])
    server.startFactory()
    return server


class Login(userauth.SSHUserAuthClient):
    preferredOrder = (b"publickey",)

    def getPublicKey(self):
        return self.transport.key.public()

    def getPrivateKey(self):
        return self.transport.unlockKey()


class Client(transport.SSHClientTransport):
    user, key = b"user", newKey()

    def verifyHostKey(self, hostKey, fingerprint):
        return succeed(True)

    def unlockKey(self):
        return succeed(self.key)

    def connectionSecure(self):
        self.requestService(Login(self.user, connection.SSHConnection()))

"""Secrets of every kind, made up when a test runs, and the places where people put them."""

import base64
import json
import random
import string

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

_random = random.Random(11)
seed = _random.seed
ALNUM, HEX, UPPER = (
    string.ascii_letters + string.digits,
    "0123456789abcdef",
    string.ascii_uppercase + "234567",
)


def letters(count, alphabet=ALNUM):
    return "".join(_random.choices(alphabet, k=count))


def b64(text):
    return base64.b64encode(text.encode()).decode()


def reveals(text, secret):
    """Whether the secret is in the text, as it is or in base64 at any of the three offsets."""
    encoded = (b64("x" * offset + secret).rstrip("=")[(0, 2, 3)[offset] : -1] for offset in range(3))
    return secret in text or any(each in text for each in encoded)


def jwt():
    parts = (json.dumps({"alg": "RS256"}), json.dumps({"sub": letters(8)}), letters(48))
    return ".".join(base64.urlsafe_b64encode(part.encode()).decode().rstrip("=") for part in parts)


def private_key(form=serialization.PrivateFormat.PKCS8):
    """Ed25519, except in the one form that cannot hold it."""
    traditional = form is serialization.PrivateFormat.TraditionalOpenSSL
    key = ec.generate_private_key(ec.SECP256R1()) if traditional else ed25519.Ed25519PrivateKey.generate()
    return key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()).decode()


def provider_tokens():
    """Each with the part that must not be in an event."""
    shapes = [
        *((f"gh{letter}_", letters(36)) for letter in "pousr"),
        ("github_pat_", f"{letters(22)}_{letters(59)}"),
        *((f"gl{kind}-", letters(20)) for kind in ("pat", "dt", "rt")),
        ("xoxb-", f"{letters(12, string.digits)}-{letters(12, string.digits)}-{letters(24)}"),
        ("xapp-", f"1-{letters(11, UPPER)}-{letters(13, string.digits)}-{letters(64, HEX)}"),
        ("AIza", letters(35)),
        ("ya29.", letters(80)),
        ("sk_live_", letters(24)),
        ("sk-proj-", letters(120)),
        ("sk-ant-api03-", letters(95)),
        ("sk-", f"{letters(20)}T3BlbkFJ{letters(20)}"),
        ("hf_", letters(34)),
        ("npm_", letters(36)),
        ("pypi-AgEIcHlwaS5vcmc", letters(60)),
        ("dckr_pat_", letters(27)),
        ("hvs.", letters(90)),
        ("AGE-SECRET-KEY-1", letters(58, UPPER)),
        ("dop_v1_", letters(64, HEX)),
        ("glsa_", f"{letters(32)}_{letters(8, HEX)}"),
        ("SG.", f"{letters(22)}.{letters(43)}"),
        ("shpat_", letters(32, HEX)),
        ("dapi", letters(32, HEX)),
        ("sha256~", letters(43)),
        ("$2y$10$", letters(53)),
        ("token-abcde:", letters(54, string.ascii_lowercase + string.digits)),
        (f"{letters(3)}8Q~", letters(34)),
        ("https://hooks.slack.com/services/T0A1B2C3D/B0A1B2C3D/", letters(24)),
        ("https://discord.com/api/webhooks/123456789012345678/", letters(68)),
        ("https://shop.webhook.office.com/webhookb2/a@b/IncomingWebhook/", letters(32, HEX)),
        ("https://api.telegram.org/bot123456789:AA", letters(33)),
        ("https://shop.blob.core.windows.net/a?sv=2024&sig=", letters(44)),
        ("Bearer ", letters(32)),
        ("", jwt()),
    ]
    return [(prefix + secret, secret) for prefix, secret in shapes]


NAMES = """
password adminPassword DB_PASS db.pwd PGPASSWORD bindpw PassWord passphrase password2 passwordHash ADMIN_PW
token adminToken GITHUBTOKEN x-auth-token example.com/token tokenValue refresh_token tokens
secret webhookSecret aadClientSecret client_secret additionalSecrets SECRET_KEY_BASE secret_id
s3SecretKey X-Api-Key APIKEY APIKey apiKeys aws_secret_access_key privateKeyPem client-key-data tls.key
encryptionKey licenseKey API_KEY_PROD .dockerconfigjson kubeconfig Authorization credentials auth Cookie dsn
PASSWORD_ADMIN password_root tokenDb
mysqlpass tsigKey passwordEncrypted password_sha256_hex tokenStr connStr recoveryCodes totpSeed mnemonic
""".split()  # noqa: SIM905

# In each text § stands for a secret. Nothing else may be hidden.
TEXTS = [
    # YAML
    "replicas: 3\nauth:\n  rootPassword: §\n  user: app\n",
    "password: § # rotate in May\r\nuser: app\r\n",
    "\ufeffpassword: '§'\nuser: app",
    'a:\n  - token: "§"\n    user: app\n',
    "password: !!str §\nuser: app",
    "password: &shared §\nuser: app",
    "password: |\n  §\nuser: app\n",
    "db:\n  password: >-\n    §\n  user: app\n",
    "password:\n  §\nuser: app\n",
    "password:\n  value: §\n  length: 12\nuser: app\n",
    "passwords:\n  ana: §\nuser: app\n",
    "apiKeys:\n- §\n- §\nuser: app\n",
    "apiKeys: [§, '§']\nuser: app\n",
    "db: {user: app, password: §, port: 5432}",
    "password: {value: §}",
    "# password: §\nuser: app",
    "annotations:\n  example.com/api-token: §\n  owner: ana\n",
    "env:\n- name: DB_PASSWORD\n  value: §\n- name: MODE\n  value: fast\n",
    'env:\n  - value: fast\n    name: MODE\n  - value: "§"\n    name: "API_TOKEN"\n  - value: slow\n',
    "env:\n- name: DB_PASS\n  valueFrom: {secretKeyRef: {name: db}}\n- name: MODE\n  value: fast\npass: §",
    "env: [{name: MODE, value: fast}, {name: DB_PASS, value: §}, {value: §, key: token}]",
    "parameters:\n- name: DB_PASSWORD\n  description: For the app\n  value: |\n    §\n",
    "args:\n- --password\n- §\n- --verbose\n",
    'args: ["--token", "§", "--verbose"]',
    "args:\n  - --client-secret=§\n  - --verbose\n",
    "environment:\n  - DB_PASSWORD=§\n  - MODE=fast\n",
    "kind: ConfigMap\ndata:\n  size: large\n---\nkind: Secret\nmetadata:\n  name: db\ndata:\n  dsn: §\n",
    "data:\n  a: §\n  b: '§'\nkind: Secret\n---\ndata:\n  size: large\nkind: ConfigMap\n",
    'kind: "Secret"\r\nstringData:\r\n  # the file\r\n  app.conf: |\r\n    §\r\ntype: Opaque\r\n',
    "items:\n- kind: ConfigMap\n  data:\n    size: large\n- kind: Secret\n  data:\n    a: §\n",
    "kind: ConfigMap\ndata:\n  size: large\n  all.yaml: |\n    kind: Secret\n    data:\n      a: §\n",
    "{kind: Secret, metadata: {name: db}, data: {a: §, b: §}}",
    "kind: Secret\ndata:\n{{- if .Values.on }}\n  a: §\n{{- end }}\ntype: Opaque\n",
    'note: |\n  {"data":{"a":"§"},"kind":"Secret"}\n',
    "patch: |-\n  - op: replace\n    path: /spec/password\n    value: §\n",
    "#cloud-config\nchpasswd:\n  list: |\n    §\n  expire: false\n",
    "users:\n- name: u\n  user:\n    client-key-data: §\n",
    "kind: Secret\ndata: !!map\n  a: §",
    '- name: "db password"\n  value: §',
    "- name: API_TOKEN\n  password: §\n  value: §\n",
    "password:\n  a:\n    value: §\n    size: large\nuser: app\n",
    "password: {a: {value: §, size: large}, b: {value: §}}",
    "password:\n  a: {value: §}\n",
    "password:\n  policy:\n    default: strict\n  value: §\n",
    "auth:\n  env:\n  - name: MODE\n    value: fast\n  passwords: [§, §]\n",
    "secrets:\n- name: db\n  value: §\n- name: cache\n  value: §\n",
    "headers:\n- [Accept, json]\n- [Authorization, §]\n",
    # JSON
    '[{"name":"robot","password":"§"}]',
    '{\n  "user": "app",\n  "apiKey": "§"\n}\n',
    '{"auths":{"r.example":{"auth":"§"}}}',
    '{"user": "app", "password": "§", // not valid\n}',
    '{"env": [{"name": "DB_PASS", "value": "§"}]} and more',
    'config: "{\\"password\\":\\"§\\",\\"user\\":\\"app\\"}"',
    '{"script": "export API_TOKEN=§\\nrun"}',
    '["cli", "--password", "§"]',
    "{'user': 'app', 'password': '§'}",
    # INI, TOML, properties, dotenv, HCL, XML and code
    "[db]\nuser = app\npassword = §\nport = 5432\n",
    '[db]\npassword = "§" # ours\nport = 5432\n',
    'secret = """§"""\nport = 1',
    "db = { user = 'app', password = '§' }",
    "spring.datasource.password=§\nspring.datasource.username=app\n",
    "MODE=fast\nDB_PASSWORD=§\nPORT=80\n",
    "export AWS_SECRET_ACCESS_KEY='§'\n",
    "//registry.example/:_authToken=§\n",
    "<db><user>app</user><password>§</password></db>",
    '<add key="ApiToken" value="§" /><add key="Mode" value="fast" />',
    '<db user="app" password="§"/>',
    "$config['password'] = '§';",
    "'password' => '§',",
    "requirepass §\nport 6379\n",
    "machine git.example login ci password §\n",
    "ENV DB_PASSWORD §\nRUN make\n",
    "CREATE USER app WITH PASSWORD '§';",
    "CREATE USER app IDENTIFIED BY '§';",
    "PASSWORD ?= §",
    'variable "db_password" {\n  type = string\n  default = "§"\n}',
    "<property>\n  <name>db.password</name>\n  <value>§</value>\n</property>",
    "define('DB_PASSWORD', '§');",
    "[OUTPUT]\n    HTTP_Passwd §\n    Port 80",
    'headers = [["Accept", "json"], ["X-Api-Key", "§"]]',
    'db.setPassword("§")',
    "password = <<EOT\n§\nEOT\nuser = app",
    "<password>\n  §\n</password>",
    "<Password>\n  <Value>§</Value>\n</Password>",
    '<wsse:Password Type="text">§</wsse:Password>',
    '<entry key="db.password">§</entry>',
    "proxy_pass http://app2;\nproxy_set_header X-Api-Key §;\n",
    # Connection strings and URLs
    "Server=db;User Id=app;Password=§;Encrypt=true",
    "Password=§;Server=db",
    "AccountName=shop;AccountKey=§;EndpointSuffix=core.example",
    "host=db password=§ dbname=app",
    "cache:6379,password=§,ssl=True",
    "jdbc:postgresql://db/app?user=app&password=§&ssl=true",
    "https://api.example/v1?api_key=§",
    "postgres://app:§@db.example/app",
    "redis://:§@cache:6379/0",
    "mongodb+srv://app:§@a.example,b.example/app",
    "https://x-access-token:§@git.example/a.git",
    "app:§@tcp(db:3306)/app",
    # Headers and command lines
    "GET / HTTP/1.1\r\nAuthorization: §\r\nHost: a.example\r\n",
    "curl -H 'X-Api-Key: §' https://a.example",
    'curl -H "Authorization: §" https://a.example',
    "curl -u ci:§ https://a.example",
    'Content-Disposition: form-data; name="password"\r\n\r\n§\r\n--boundary',
    "cli --password § --verbose",
    "net use x /user:ana /password:§ /y",
    "sqlpackage /TargetPassword:§ /Action:Publish",
    "sqlcmd -S db -U sa -P § -d app",
    "ldapadd -x -w § -f a.ldif",
    "curl -uci:§ --proxy-user ci:§ https://a.example",
    "kubectl create cm a --from-literal=size=large; kubectl create secret generic a --from-literal=url=§",
    'cli --password="§" --verbose',
    "cli --api-token \\\n  § \\\n  --verbose",
    "java -Ddb.password=§ -jar app.jar",
    "PGPASSWORD=§ psql -h db",
    "cd /app && TOKEN=§ ./run",
    "sh -c 'cli --token=§'",
    "helm install --set auth.password=§,replicas=3 db",
    "kubectl create secret generic db --from-literal=password=§ -n a",
    "mysql -u root -p§ app",
    "docker login -u ci -p § r.example",
    "redis-cli -h cache -a § ping",
    "aws configure set aws_secret_access_key §",
    'echo "root:§" | chpasswd',
    "echo § | docker login -u ci --password-stdin",
    "htpasswd -bc users ana §",
    "The admin password: § (ask Ana)",
    "API key: §",
]

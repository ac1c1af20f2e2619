"""A browser task on a small site of its own, graded by what the site recorded.

It needs Chromium, and: rollcage plugins install browser
"""

import html
import json
import secrets
import threading
from collections import defaultdict
from http.cookies import SimpleCookie
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import rollcage as rc
from rollcage_browser import BrowserTask

GOODS = ["kettle", "lantern", "compass", "hammock"]
ORDERS = defaultdict(list)  # by the visitor's cookie


class Shop(BaseHTTPRequestHandler):
    def do_GET(self):
        item = self.path.removeprefix("/")
        if item == "orders":
            self.answer(json.dumps(ORDERS[self.visitor()]), "application/json")
        elif item in GOODS:
            field = '<label>Quantity <input name="quantity"></label>'
            self.answer(f'<h1>{item}</h1><form method="post">{field}<button>Order</button></form>')
        else:
            self.answer("<h1>Shop</h1>" + "".join(f'<p><a href="/{name}">{name}</a>' for name in GOODS))

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        item, quantity = self.path.removeprefix("/"), form.get("quantity", "").strip()
        ORDERS[self.visitor()].append([item, quantity])
        self.answer(f"<h1>Thank you</h1><p>{html.escape(f'You ordered {quantity} of {item}.')}")

    def visitor(self):
        cookie = SimpleCookie(self.headers["Cookie"]).get("visitor")
        return cookie.value if cookie else secrets.token_hex()

    def answer(self, body: str, kind: str = "text/html"):
        self.send_response(200)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Set-Cookie", f"visitor={self.visitor()}; HttpOnly")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_: object):
        pass


class Order(BrowserTask):
    item: str
    quantity: int

    @rc.reward
    async def ordered(self, servers: dict) -> bool:
        recorded = await servers["browser"].page.request.get(f"{self.url}orders")  # with this rollout's cookie
        return await recorded.json() == [[self.item, str(self.quantity)]]


@rc.taskset
def shop(n: int = 4):
    site = ThreadingHTTPServer(("127.0.0.1", 0), Shop)
    site.socket.listen(256)
    threading.Thread(target=site.serve_forever, daemon=True).start()
    for i in range(n):
        item, quantity = GOODS[i % len(GOODS)], i + 2
        prompt = f"A shop is open in the browser. Order {quantity} of the {item}, and nothing else."
        url = f"http://127.0.0.1:{site.server_port}/"
        yield Order(id=f"{item}-{quantity}", prompt=prompt, url=url, item=item, quantity=quantity)

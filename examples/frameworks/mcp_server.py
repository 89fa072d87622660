"""The shop as an MCP server: over stdio, or over HTTP if it is given a port."""

import sys

import shop
from mcp.server import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("shop", log_level="CRITICAL")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def lookup_order(order_id: str) -> dict:
    """Look an order up."""
    return shop.get_order(order_id)


@server.tool(annotations=ToolAnnotations(read_only_hint=False))
def charge_card(order_id: str, cents: int) -> dict:
    """Charge the customer for a replacement."""
    return shop.post_charge(order_id, cents)


if sys.argv[1:]:
    server.run("streamable-http", port=int(sys.argv[1]))
else:
    server.run()

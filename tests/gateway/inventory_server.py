"""A real MCP server. It logs its start and each call to the file that it is given."""

import sys
from pathlib import Path

from mcp.server import MCPServer
from mcp.types import ToolAnnotations


def make_server(log):
    def note(event):
        with Path(log).open("a") as file:
            print(event, file=file)

    server = MCPServer("inventory", log_level="ERROR")

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def check_stock(sku: str) -> dict[str, object]:
        """Stock level of a SKU."""
        note("check_stock")
        return {"sku": sku, "on_hand": 2}

    @server.tool()
    def place_order(sku: str, quantity: int) -> str:
        """Order from the supplier. Spends money."""
        note("place_order")
        return f"PO-1 for {quantity} {sku}"

    @server.resource("stock://policy")
    def policy() -> str:
        note("policy")
        return "Keep ten."

    note("started")
    return server


if __name__ == "__main__":
    make_server(sys.argv[1]).run()

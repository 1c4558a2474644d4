"""Pays invoices through the guard while the network loses replies. Run it in this folder."""

import uuid

import service
from client import Client

from runlatch import Guard, Refused


def guarded_tools(guard, client):
    writing = client.credential(lambda: client.write_token)

    @guard.tool(credential=client.credential(lambda: client.read_token))
    def list_payments(invoice):
        return client.payments(invoice=invoice)

    @guard.tool(credential=writing, lookup=client.look_up)
    def pay(invoice, beneficiary, amount, key=None):
        return client.pay(invoice, beneficiary, amount, key)

    @guard.tool(credential=writing, lookup=client.look_up)
    def pay_without_key(invoice, beneficiary, amount):
        return client.pay(invoice, beneficiary, amount)

    return list_payments, pay, pay_without_key


def main():
    bank = service.start()
    guard, client = Guard.load(), Client(bank.url)
    _, pay, pay_without_key = guarded_tools(guard, client)
    batch = uuid.uuid4().hex[:6]  # the store remembers the invoices of earlier starts

    def attempt(story, tool, invoice, fault=None):
        client.headers = {"X-Fault": fault} if fault else {}
        with guard.run(agent="payments", prompt="Pay the invoices of bene-2201."):  # a new run each time
            try:
                result = f"paid as {tool(f'{batch}-{invoice}', 'bene-2201', 45)['id']}"
            except Refused as refusal:
                result = f"{type(refusal).__name__}: {refusal.for_agent}"
            except OSError:
                result = "no reply"
        print(f"{story}\n  {result}\n  payments at the service: {len(bank.payments)}")

    attempt("Invoice 1: the reply is lost.", pay, 1, "lose-reply")
    attempt("The retry goes under the first key.", pay, 1)
    attempt("Invoice 2, with no key: the reply is lost.", pay_without_key, 2, "lose-reply")
    attempt("The retry is looked up first.", pay_without_key, 2)
    client.write_token = client.token("payments:write payments:delete")
    attempt("Invoice 3: the token has a scope to spare.", pay, 3)


if __name__ == "__main__":
    main()

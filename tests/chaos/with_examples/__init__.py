"""The support and research agents of examples/, as a part of the chaos run."""

SUPPORT_AGENTS = ["native_agent", "langgraph_agent", "pydantic_ai_agent", "openai_agent"]
SOURCES = ["filings", "news", "papers"]
WEBHOOK_SECRET = "whsec_c2VjcmV0IG9mIHRoZSB0ZXN0"

BEGIN TRANSACTION;
CREATE TABLE gw_accounts (
        scope TEXT PRIMARY KEY,
        revision BIGINT NOT NULL,
        record TEXT NOT NULL
    );
CREATE TABLE gw_buckets (
        scope TEXT NOT NULL,
        unit TEXT NOT NULL,
        used DOUBLE PRECISION NOT NULL,
        used_at DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (scope, unit)
    );
CREATE TABLE gw_conversation_items (
        tenant TEXT NOT NULL,
        conversation_id TEXT NOT NULL,
        position BIGINT NOT NULL,
        id TEXT NOT NULL,
        item TEXT NOT NULL,
        PRIMARY KEY (id, tenant, conversation_id)
    );
INSERT INTO "gw_conversation_items" VALUES('default','conv_01a2e1ce39330aba7004e59121adca87',0,'msg_01a2e1ce39337ff9523b4a8ed6f3bd3c','{"type":"message","role":"user","content":[{"type":"text","text":"opening"}],"id":"msg_01a2e1ce39337ff9523b4a8ed6f3bd3c"}');
INSERT INTO "gw_conversation_items" VALUES('default','conv_01a2e1ce39330aba7004e59121adca87',1,'msg_01a2e1ce393e538a3b340505af1342810000','{"type":"message","role":"user","content":[{"type":"text","text":"spoken"}],"id":"msg_01a2e1ce393e538a3b340505af1342810000"}');
INSERT INTO "gw_conversation_items" VALUES('default','conv_01a2e1ce39330aba7004e59121adca87',2,'msg_01a2e1ce393e538a3b340505af1342810001','{"type":"message","role":"assistant","content":[{"type":"text","text":"[\"opening\", \"spoken\"]"}],"id":"msg_01a2e1ce393e538a3b340505af1342810001"}');
CREATE TABLE gw_conversations (
        tenant TEXT NOT NULL,
        id TEXT NOT NULL,
        created_at DOUBLE PRECISION NOT NULL,
        updated_at DOUBLE PRECISION NOT NULL,
        length BIGINT NOT NULL,
        metadata TEXT NOT NULL,
        PRIMARY KEY (id, tenant)
    );
INSERT INTO "gw_conversations" VALUES('default','conv_01a2e1ce39330aba7004e59121adca87',1.79908471838746571538e+09,1.79908471841101789481e+09,3,'{"a":"b"}');
CREATE TABLE gw_events (
        tenant TEXT NOT NULL,
        response_id TEXT NOT NULL,
        first_number BIGINT NOT NULL,
        last_number BIGINT NOT NULL,
        frames BYTEA NOT NULL,
        PRIMARY KEY (response_id, tenant, last_number)
    );
INSERT INTO "gw_events" VALUES('default','resp_01a2e1ce396cabcd3bc0d6de0d95cd59',0,1,X'5B226974656D222C7B2274797065223A22726561736F6E696E67222C226964223A2272735F303161326531636533393663616263643362633064366465306439356364353930303031222C22737461747573223A22696E5F70726F6772657373227D5D0A0A5B22726561736F6E696E67222C224C6574206D65207468696E6B2E225D0A0A');
INSERT INTO "gw_events" VALUES('default','resp_01a2e1ce396cabcd3bc0d6de0d95cd59',2,4,X'5B226974656D5F656E64222C22636F6D706C65746564225D0A0A5B226974656D222C7B2274797065223A22746F6F6C5F72756E222C226E616D65223A227469646573222C22617267756D656E7473223A227B5C22706F72745C223A5C2242726573745C227D222C2263616C6C5F6964223A2263616C6C5F3031613265316365333937326433346264393938353231303034336239613839222C226964223A226D63705F303161326531636533393663616263643362633064366465306439356364353930303032222C22737461747573223A22696E5F70726F6772657373222C226F7574707574223A2231383A3034227D5D0A0A5B226974656D5F656E64222C22636F6D706C65746564225D0A0A');
INSERT INTO "gw_events" VALUES('default','resp_01a2e1ce396cabcd3bc0d6de0d95cd59',5,6,X'5B226974656D222C7B2274797065223A226D657373616765222C22726F6C65223A22617373697374616E74222C226964223A226D73675F303161326531636533393663616263643362633064366465306439356364353930303033222C22737461747573223A22696E5F70726F6772657373227D5D0A0A2248696768207469646520220A0A');
INSERT INTO "gw_events" VALUES('default','resp_01a2e1ce396cabcd3bc0d6de0d95cd59',7,15,X'2269732061742031383A303420E2809420C2AB64656D61696EC2BB2E5C6E5C6E6576656E743A20726573706F6E73652E636F6D706C657465645C6E646174613A207B7D5C6E5C6E220A0A5B226369746174696F6E222C7B2275726C223A2268747470733A2F2F6578616D706C652E636F6D2F7469646573222C227469746C65223A225469646573222C227374617274223A302C22656E64223A37317D5D0A0A5B22706172745F656E64222C747275652C6E756C6C5D0A0A5B227265667573616C222C224E6F206D6F72652E225D0A0A5B22706172745F656E64222C66616C73652C6E756C6C5D0A0A5B226974656D5F656E64222C22636F6D706C65746564225D0A0A5B226974656D222C7B2274797065223A22746F6F6C5F63616C6C222C226E616D65223A22626F6F6B222C2263616C6C5F6964223A2263616C6C5F3031613265316365333938333864373531303038386338313738666161613833222C226964223A2266635F303161326531636533393663616263643362633064366465306439356364353930303034222C22737461747573223A22696E5F70726F6772657373227D5D0A0A5B22617267756D656E7473222C227B5C2261745C223A5C2231383A30345C227D225D0A0A5B226974656D5F656E64222C22636F6D706C65746564225D0A0A');
INSERT INTO "gw_events" VALUES('default','resp_01a2e1ce3996828288043e13f88cfb3e',0,1,X'5B226974656D222C7B2274797065223A226D657373616765222C22726F6C65223A22617373697374616E74222C226964223A226D73675F303161326531636533393936383238323838303433653133663838636662336530303031222C22737461747573223A22696E5F70726F6772657373227D5D0A0A2257616974696E67220A0A');
INSERT INTO "gw_events" VALUES('default','resp_01a2e1ce3996828288043e13f88cfb3e',2,3,X'5B22706172745F656E64222C747275652C6E756C6C5D0A0A5B226974656D5F656E64222C22696E636F6D706C657465225D0A0A');
INSERT INTO "gw_events" VALUES('default','resp_01a2e1ce39dee4b4a4dac1f6504cc796',0,1,X'5B226974656D222C7B2274797065223A226D657373616765222C22726F6C65223A22617373697374616E74222C226964223A226D73675F303161326531636533396465653462346134646163316636353034636337393630303031222C22737461747573223A22696E5F70726F6772657373227D5D0A0A2257616974696E67220A0A');
INSERT INTO "gw_events" VALUES('default','resp_01a2e1ce39e8178e21d01cad084fca48',0,1,X'5B226974656D222C7B2274797065223A226D657373616765222C22726F6C65223A22617373697374616E74222C226964223A226D73675F303161326531636533396538313738653231643031636164303834666361343830303031222C22737461747573223A22696E5F70726F6772657373227D5D0A0A227374657020220A0A');
INSERT INTO "gw_events" VALUES('default','resp_01a2e1ce39e8178e21d01cad084fca48',2,4,X'2230206F66207820666F7220416E6E220A0A5B22706172745F656E64222C747275652C6E756C6C5D0A0A5B226974656D5F656E64222C22636F6D706C65746564225D0A0A');
INSERT INTO "gw_events" VALUES('default','resp_01a2e1ce39e8178e21d01cad084fca48',5,6,X'5B226974656D222C7B2274797065223A226D657373616765222C22726F6C65223A22617373697374616E74222C226964223A226D73675F303161326531636533396538313738653231643031636164303834666361343830303032222C22737461747573223A22696E5F70726F6772657373227D5D0A0A227374657020220A0A');
INSERT INTO "gw_events" VALUES('default','resp_01a2e1ce39e8178e21d01cad084fca48',7,9,X'2231206F66207820666F7220416E6E220A0A5B22706172745F656E64222C747275652C6E756C6C5D0A0A5B226974656D5F656E64222C22636F6D706C65746564225D0A0A');
INSERT INTO "gw_events" VALUES('default','resp_01a2e1ce39e8178e21d01cad084fca48',10,11,X'5B226974656D222C7B2274797065223A226D657373616765222C22726F6C65223A22617373697374616E74222C226964223A226D73675F303161326531636533396538313738653231643031636164303834666361343830303033222C22737461747573223A22696E5F70726F6772657373227D5D0A0A227374657020220A0A');
CREATE TABLE gw_idempotency (
        tenant TEXT NOT NULL,
        key_hash TEXT NOT NULL,
        body_hash TEXT NOT NULL,
        response_id TEXT NOT NULL,
        expires_at DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (key_hash, tenant)
    );
INSERT INTO "gw_idempotency" VALUES('default','2c70e12b7a0646f92279f427c7b38e7334d8e5389cff167a1dc30e73f826b683','367f9b90c8358281fa0b2be67c58e18456a30aa3a50f4630478a2a8859abae9e','resp_01a2e1ce395cb6ab21ecdacad361fa58',1.79917111842900228494e+09);
CREATE TABLE gw_inbox (
        tenant TEXT NOT NULL,
        journal_id TEXT NOT NULL,
        name TEXT NOT NULL,
        schema TEXT,
        value TEXT,
        is_closed BOOLEAN NOT NULL,
        expires_at DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (journal_id, tenant, name)
    );
CREATE TABLE gw_item_owners (
        tenant TEXT NOT NULL,
        response_id TEXT NOT NULL,
        id TEXT NOT NULL,
        PRIMARY KEY (id, tenant, response_id)
    );
INSERT INTO "gw_item_owners" VALUES('default','resp_01a2e1ce38d5f8204658290aec4143af','msg_mine');
CREATE TABLE gw_kept_output (
        tenant TEXT NOT NULL,
        response_id TEXT NOT NULL,
        first_index BIGINT NOT NULL,
        items TEXT NOT NULL,
        PRIMARY KEY (response_id, tenant, first_index)
    );
INSERT INTO "gw_kept_output" VALUES('default','resp_01a2e1ce39e8178e21d01cad084fca48',0,'{"type":"message","role":"assistant","content":[{"type":"text","text":"step 0 of x for Ann"}],"id":"msg_01a2e1ce39e8178e21d01cad084fca480001"}');
INSERT INTO "gw_kept_output" VALUES('default','resp_01a2e1ce39e8178e21d01cad084fca48',1,'{"type":"message","role":"assistant","content":[{"type":"text","text":"step 1 of x for Ann"}],"id":"msg_01a2e1ce39e8178e21d01cad084fca480002"}');
CREATE TABLE gw_meta (name TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "gw_meta" VALUES('version','3');
INSERT INTO "gw_meta" VALUES('seal_key','8a9019aea2dd444ed131c6c92ffb01a2a0dec244ab0cf98d7f9f2d477d3496c4');
CREATE TABLE gw_pauses (
        tenant TEXT NOT NULL,
        id TEXT NOT NULL,
        journal_id TEXT NOT NULL,
        response_id TEXT NOT NULL,
        conversation_id TEXT,
        answered_by TEXT,
        expires_at DOUBLE PRECISION NOT NULL,
        pause TEXT NOT NULL,
        PRIMARY KEY (id, tenant)
    );
CREATE TABLE gw_responses (
        tenant TEXT NOT NULL,
        id TEXT NOT NULL,
        status TEXT NOT NULL,
        background BOOLEAN NOT NULL,
        replayable BOOLEAN NOT NULL,
        created_at DOUBLE PRECISION NOT NULL,
        expires_at DOUBLE PRECISION,
        previous_id TEXT,
        conversation_id TEXT,
        conversation_position BIGINT,
        result TEXT NOT NULL,
        shell TEXT NOT NULL,
        output TEXT NOT NULL,
        input TEXT NOT NULL,
        PRIMARY KEY (id, tenant)
    );
INSERT INTO "gw_responses" VALUES('default','resp_01a2e1ce38d5f8204658290aec4143af','completed',0,0,1.79908471829347062112e+09,NULL,NULL,NULL,NULL,'{"finish":{},"usage":{"input_tokens":1,"output_tokens":3,"native":{"chat":{"estimated":true},"responses":{"estimated":true},"messages":{"estimated":true},"embeddings":{"estimated":true}}},"ended_at":1799084718.2942438,"first_event_ms":0.2}','{"object":"response","id":"resp_01a2e1ce38d5f8204658290aec4143af","created_at":1799084718,"completed_at":null,"status":"queued","model":"echo","output":[],"error":null,"incomplete_details":null,"usage":null,"instructions":null,"previous_response_id":null,"tools":[],"tool_choice":"auto","parallel_tool_calls":true,"text":{"format":{"type":"text"}},"reasoning":null,"truncation":"disabled","temperature":1,"top_p":1,"frequency_penalty":0,"presence_penalty":0,"top_logprobs":0,"max_output_tokens":null,"max_tool_calls":null,"store":true,"background":false,"service_tier":"default","metadata":{"a":"b"},"safety_identifier":null,"prompt_cache_key":null}','[{"type":"message","role":"assistant","content":[{"type":"text","text":"[\"first\"]"}],"id":"msg_01a2e1ce38d5f8204658290aec4143af0000"}]','[{"type":"message","role":"user","content":[{"type":"text","text":"first"}],"id":"msg_mine"}]');
INSERT INTO "gw_responses" VALUES('default','resp_01a2e1ce38e13e0818af3effe05d7327','completed',0,0,1.79908471830513358108e+09,NULL,'resp_01a2e1ce38d5f8204658290aec4143af',NULL,NULL,'{"finish":{},"usage":{"input_tokens":9,"output_tokens":10,"native":{"chat":{"estimated":true},"responses":{"estimated":true},"messages":{"estimated":true},"embeddings":{"estimated":true}}},"ended_at":1799084718.3114974,"first_event_ms":3.4}','{"object":"response","id":"resp_01a2e1ce38e13e0818af3effe05d7327","created_at":1799084718,"completed_at":null,"status":"queued","model":"echo","output":[],"error":null,"incomplete_details":null,"usage":null,"instructions":"Be brief.","previous_response_id":"resp_01a2e1ce38d5f8204658290aec4143af","tools":[],"tool_choice":"auto","parallel_tool_calls":true,"text":{"format":{"type":"text"}},"reasoning":null,"truncation":"disabled","temperature":1,"top_p":1,"frequency_penalty":0,"presence_penalty":0,"top_logprobs":0,"max_output_tokens":null,"max_tool_calls":null,"store":true,"background":false,"service_tier":"default","metadata":{},"safety_identifier":null,"prompt_cache_key":null}','[{"type":"message","role":"assistant","content":[{"type":"text","text":"[\"first\", \"[\\\"first\\\"]\", \"second\"]"}],"id":"msg_01a2e1ce38e13e0818af3effe05d73270001"}]','[{"type":"message","role":"user","content":[{"type":"text","text":"second"}],"id":"msg_01a2e1ce38e13e0818af3effe05d73270000"}]');
INSERT INTO "gw_responses" VALUES('default','resp_01a2e1ce38eb83b3741f31f4aca39556','completed',0,0,1.79908471831597518921e+09,NULL,'resp_01a2e1ce38e13e0818af3effe05d7327',NULL,NULL,'{"finish":{},"usage":{"input_tokens":56,"native":{"chat":{"estimated":true},"responses":{"estimated":true},"messages":{"estimated":true},"embeddings":{"estimated":true}}},"ended_at":1799084718.3547993,"first_event_ms":36.0}','{"object":"response","id":"resp_01a2e1ce38eb83b3741f31f4aca39556","created_at":1799084718,"completed_at":null,"status":"queued","model":"echo","output":[],"error":null,"incomplete_details":null,"usage":null,"instructions":null,"previous_response_id":"resp_01a2e1ce38e13e0818af3effe05d7327","tools":[],"tool_choice":"auto","parallel_tool_calls":true,"text":{"format":{"type":"text"}},"reasoning":null,"truncation":"disabled","temperature":1,"top_p":1,"frequency_penalty":0,"presence_penalty":0,"top_logprobs":0,"max_output_tokens":null,"max_tool_calls":null,"store":true,"background":false,"service_tier":"default","metadata":{},"safety_identifier":null,"prompt_cache_key":null}','[{"type":"compaction","sealed":"gw1.Wt-gkd7weeEzI6BV39ud3AwQYAzabi4i2SXycWJRzaMdSpJMgVtc7IDORjSl1w3ts0ig0KAWYF0NJo6mwVIoQZv5DTut-Su7v8mx5raIIEWByf5hZl1BeIht6uIaOz2-spXM7wdwnWbMdeckML9L7tBBMfIbqCAgF1CKMMiENMiJ4Yw27W2lHT9MjkVsqBBIrDDr_0xVuMIb007a2DHvxQjEwYMTuXoma2goPFoLqAC3guxXGsCUh0UjAW9XHbGTyhidJd0L0gSWsr_epHVsVVwm4BSdh2vKGVt5DFvo948lkJGs_sQJc3di7DoJmoGjBNVNY4sMLz8KZCIcozxgNAT9SfJASl-74v2LQNSU1k8iYBB74fFUwf4XPQfDNUyxTvoI1cX4KyWF3ibI-apU73HrFz9mNShBl_s6m0uMHg==","id":"cmp_01a2e1ce38eb83b3741f31f4aca395560001"}]','[{"type":"message","role":"developer","content":[{"type":"text","text":"Be kind."}],"id":"msg_01a2e1ce38eb83b3741f31f4aca395560000"}]');
INSERT INTO "gw_responses" VALUES('default','resp_01a2e1ce393e538a3b340505af134281','completed',0,0,1.79908471839882493016e+09,NULL,NULL,'conv_01a2e1ce39330aba7004e59121adca87',1,'{"finish":{},"usage":{"input_tokens":4,"output_tokens":6,"native":{"chat":{"estimated":true},"responses":{"estimated":true},"messages":{"estimated":true},"embeddings":{"estimated":true}}},"ended_at":1799084718.4106286,"first_event_ms":0.8}','{"object":"response","id":"resp_01a2e1ce393e538a3b340505af134281","created_at":1799084718,"completed_at":null,"status":"queued","model":"echo","output":[],"error":null,"incomplete_details":null,"usage":null,"instructions":null,"previous_response_id":null,"tools":[],"tool_choice":"auto","parallel_tool_calls":true,"text":{"format":{"type":"text"}},"reasoning":null,"truncation":"disabled","temperature":1,"top_p":1,"frequency_penalty":0,"presence_penalty":0,"top_logprobs":0,"max_output_tokens":null,"max_tool_calls":null,"store":true,"background":false,"service_tier":"default","metadata":{},"safety_identifier":null,"prompt_cache_key":null,"conversation":{"id":"conv_01a2e1ce39330aba7004e59121adca87"}}','[{"type":"message","role":"assistant","content":[{"type":"text","text":"[\"opening\", \"spoken\"]"}],"id":"msg_01a2e1ce393e538a3b340505af1342810001"}]','[{"type":"message","role":"user","content":[{"type":"text","text":"spoken"}],"id":"msg_01a2e1ce393e538a3b340505af1342810000"}]');
INSERT INTO "gw_responses" VALUES('default','resp_01a2e1ce395cb6ab21ecdacad361fa58','completed',0,0,1.79908471842825031274e+09,NULL,NULL,NULL,NULL,'{"finish":{},"usage":{"input_tokens":2,"output_tokens":4,"native":{"chat":{"estimated":true},"responses":{"estimated":true},"messages":{"estimated":true},"embeddings":{"estimated":true}}},"ended_at":1799084718.4320867,"first_event_ms":1.5}','{"object":"response","id":"resp_01a2e1ce395cb6ab21ecdacad361fa58","created_at":1799084718,"completed_at":null,"status":"queued","model":"echo","output":[],"error":null,"incomplete_details":null,"usage":null,"instructions":null,"previous_response_id":null,"tools":[],"tool_choice":"auto","parallel_tool_calls":true,"text":{"format":{"type":"text"}},"reasoning":null,"truncation":"disabled","temperature":1,"top_p":1,"frequency_penalty":0,"presence_penalty":0,"top_logprobs":0,"max_output_tokens":null,"max_tool_calls":null,"store":true,"background":false,"service_tier":"default","metadata":{},"safety_identifier":null,"prompt_cache_key":null}','[{"type":"message","role":"assistant","content":[{"type":"text","text":"[\"keyed\"]"}],"id":"msg_01a2e1ce395cb6ab21ecdacad361fa580001"}]','[{"type":"message","role":"user","content":[{"type":"text","text":"keyed"}],"id":"msg_01a2e1ce395cb6ab21ecdacad361fa580000"}]');
INSERT INTO "gw_responses" VALUES('default','resp_01a2e1ce396634ca0f48dc0d738de4d0','failed',0,0,1.79908471843838500977e+09,NULL,NULL,NULL,NULL,'{"finish":{},"usage":{"input_tokens":2,"output_tokens":3,"native":{"chat":{"estimated":true},"responses":{"estimated":true},"messages":{"estimated":true},"embeddings":{"estimated":true}}},"failure":{"message":"No such order.","status":404},"ended_at":1799084718.4389424,"first_event_ms":0.2}','{"object":"response","id":"resp_01a2e1ce396634ca0f48dc0d738de4d0","created_at":1799084718,"completed_at":null,"status":"queued","model":"failing","output":[],"error":null,"incomplete_details":null,"usage":null,"instructions":null,"previous_response_id":null,"tools":[],"tool_choice":"auto","parallel_tool_calls":true,"text":{"format":{"type":"text"}},"reasoning":null,"truncation":"disabled","temperature":1,"top_p":1,"frequency_penalty":0,"presence_penalty":0,"top_logprobs":0,"max_output_tokens":null,"max_tool_calls":null,"store":true,"background":false,"service_tier":"default","metadata":{},"safety_identifier":null,"prompt_cache_key":null}','[{"type":"message","role":"assistant","content":[{"type":"text","text":"So far, "}],"id":"msg_01a2e1ce396634ca0f48dc0d738de4d00001","status":"incomplete"}]','[{"type":"message","role":"user","content":[{"type":"text","text":"404"}],"id":"msg_01a2e1ce396634ca0f48dc0d738de4d00000"}]');
INSERT INTO "gw_responses" VALUES('default','resp_01a2e1ce396cabcd3bc0d6de0d95cd59','completed',1,1,1.79908471844422292703e+09,NULL,NULL,NULL,NULL,'{"finish":{},"usage":{"input_tokens":7,"output_tokens":11},"ended_at":1799084718.4677255,"first_event_ms":0.6,"verdicts":{"tools":"honoured"}}','{"object":"response","id":"resp_01a2e1ce396cabcd3bc0d6de0d95cd59","created_at":1799084718,"completed_at":null,"status":"queued","model":"rich","output":[],"error":null,"incomplete_details":null,"usage":null,"instructions":null,"previous_response_id":null,"tools":[{"type":"function","name":"book","description":null,"parameters":null,"strict":null}],"tool_choice":"auto","parallel_tool_calls":true,"text":{"format":{"type":"text"}},"reasoning":null,"truncation":"disabled","temperature":1,"top_p":1,"frequency_penalty":0,"presence_penalty":0,"top_logprobs":0,"max_output_tokens":null,"max_tool_calls":null,"store":true,"background":true,"service_tier":"default","metadata":{},"safety_identifier":null,"prompt_cache_key":null}','[{"type":"reasoning","text":"Let me think.","id":"rs_01a2e1ce396cabcd3bc0d6de0d95cd590001"},{"type":"tool_run","name":"tides","arguments":"{\"port\":\"Brest\"}","call_id":"call_01a2e1ce3972d34bd9985210043b9a89","id":"mcp_01a2e1ce396cabcd3bc0d6de0d95cd590002","output":"18:04"},{"type":"message","role":"assistant","content":[{"type":"text","text":"High tide is at 18:04 — «demain».\n\nevent: response.completed\ndata: {}\n\n","citations":[{"url":"https://example.com/tides","title":"Tides","start":0,"end":71}]},{"type":"refusal","text":"No more."}],"id":"msg_01a2e1ce396cabcd3bc0d6de0d95cd590003"},{"type":"tool_call","name":"book","arguments":"{\"at\":\"18:04\"}","call_id":"call_01a2e1ce39838d7510088c8178faaa83","id":"fc_01a2e1ce396cabcd3bc0d6de0d95cd590004"}]','[{"type":"message","role":"user","content":[{"type":"text","text":"x"}],"id":"msg_01a2e1ce396cabcd3bc0d6de0d95cd590000"}]');
INSERT INTO "gw_responses" VALUES('default','resp_01a2e1ce3996828288043e13f88cfb3e','cancelled',1,1,1.79908471848673844331e+09,NULL,NULL,NULL,NULL,'{"finish":{},"usage":{"input_tokens":1,"output_tokens":1,"native":{"chat":{"estimated":true},"responses":{"estimated":true},"messages":{"estimated":true},"embeddings":{"estimated":true}}},"ended_at":1799084718.5171108,"first_event_ms":0.6}','{"object":"response","id":"resp_01a2e1ce3996828288043e13f88cfb3e","created_at":1799084718,"completed_at":null,"status":"queued","model":"endless","output":[],"error":null,"incomplete_details":null,"usage":null,"instructions":null,"previous_response_id":null,"tools":[],"tool_choice":"auto","parallel_tool_calls":true,"text":{"format":{"type":"text"}},"reasoning":null,"truncation":"disabled","temperature":1,"top_p":1,"frequency_penalty":0,"presence_penalty":0,"top_logprobs":0,"max_output_tokens":null,"max_tool_calls":null,"store":true,"background":true,"service_tier":"default","metadata":{},"safety_identifier":null,"prompt_cache_key":null}','[{"type":"message","role":"assistant","content":[{"type":"text","text":"Waiting"}],"id":"msg_01a2e1ce3996828288043e13f88cfb3e0001","status":"incomplete"}]','[{"type":"message","role":"user","content":[{"type":"text","text":"x"}],"id":"msg_01a2e1ce3996828288043e13f88cfb3e0000"}]');
INSERT INTO "gw_responses" VALUES('default','resp_01a2e1ce39c7764bd08d1e0aa9087f76','failed',1,0,1.79908471853552484514e+09,NULL,NULL,NULL,NULL,'{"finish":{},"usage":{"input_tokens":3,"output_tokens":3,"native":{"chat":{"estimated":true},"responses":{"estimated":true},"messages":{"estimated":true},"embeddings":{"estimated":true}}},"failure":{"message":"No such order.","status":404},"ended_at":1799084718.5496042,"first_event_ms":0.6}','{"object":"response","id":"resp_01a2e1ce39c7764bd08d1e0aa9087f76","created_at":1799084718,"completed_at":null,"status":"queued","model":"failing","output":[],"error":null,"incomplete_details":null,"usage":null,"instructions":null,"previous_response_id":null,"tools":[],"tool_choice":"auto","parallel_tool_calls":true,"text":{"format":{"type":"text"}},"reasoning":null,"truncation":"disabled","temperature":1,"top_p":1,"frequency_penalty":0,"presence_penalty":0,"top_logprobs":0,"max_output_tokens":null,"max_tool_calls":null,"store":true,"background":true,"service_tier":"default","metadata":{},"safety_identifier":null,"prompt_cache_key":null}','[{"type":"message","role":"assistant","content":[{"type":"text","text":"So far, "}],"id":"msg_01a2e1ce39c7764bd08d1e0aa9087f760001","status":"incomplete"}]','[{"type":"message","role":"user","content":[{"type":"text","text":"\"404\""}],"id":"msg_01a2e1ce39c7764bd08d1e0aa9087f760000"}]');
INSERT INTO "gw_responses" VALUES('default','resp_01a2e1ce39dee4b4a4dac1f6504cc796','in_progress',1,1,1.79908471855863642688e+09,NULL,NULL,NULL,NULL,'{"finish":{},"usage":{}}','{"object":"response","id":"resp_01a2e1ce39dee4b4a4dac1f6504cc796","created_at":1799084718,"completed_at":null,"status":"queued","model":"endless","output":[],"error":null,"incomplete_details":null,"usage":null,"instructions":null,"previous_response_id":null,"tools":[],"tool_choice":"auto","parallel_tool_calls":true,"text":{"format":{"type":"text"}},"reasoning":null,"truncation":"disabled","temperature":1,"top_p":1,"frequency_penalty":0,"presence_penalty":0,"top_logprobs":0,"max_output_tokens":null,"max_tool_calls":null,"store":true,"background":true,"service_tier":"default","metadata":{},"safety_identifier":null,"prompt_cache_key":null}','[]','[{"type":"message","role":"user","content":[{"type":"text","text":"x"}],"id":"msg_01a2e1ce39dee4b4a4dac1f6504cc7960000"}]');
INSERT INTO "gw_responses" VALUES('default','resp_01a2e1ce39e8178e21d01cad084fca48','in_progress',1,1,1.79908471856856775283e+09,NULL,'resp_01a2e1ce38d5f8204658290aec4143af',NULL,NULL,'{"finish":{},"usage":{}}','{"object":"response","id":"resp_01a2e1ce39e8178e21d01cad084fca48","created_at":1799084718,"completed_at":null,"status":"queued","model":"steps","output":[],"error":null,"incomplete_details":null,"usage":null,"instructions":null,"previous_response_id":"resp_01a2e1ce38d5f8204658290aec4143af","tools":[],"tool_choice":"auto","parallel_tool_calls":true,"text":{"format":{"type":"text"}},"reasoning":null,"truncation":"disabled","temperature":1,"top_p":1,"frequency_penalty":0,"presence_penalty":0,"top_logprobs":0,"max_output_tokens":null,"max_tool_calls":null,"store":true,"background":true,"service_tier":"default","metadata":{},"safety_identifier":null,"prompt_cache_key":null}','[]','[{"type":"message","role":"user","content":[{"type":"text","text":"x"}],"id":"msg_01a2e1ce39e8178e21d01cad084fca480000"}]');
CREATE TABLE gw_resume_points (
        tenant TEXT NOT NULL,
        response_id TEXT NOT NULL,
        checkpoint TEXT NOT NULL,
        request TEXT NOT NULL,
        PRIMARY KEY (response_id, tenant)
    );
INSERT INTO "gw_resume_points" VALUES('default','resp_01a2e1ce39e8178e21d01cad084fca48','{"usage":{},"size":86,"point":{"epoch":2,"state":{"next":2},"conversation":{}},"epoch_start":2}','{"turn":{"protocol":"responses","model":"steps","stream":true,"prefers_stream":true},"headers":{"x-client-name":"Ann"},"user":{"tenant":"default","key_id":null,"models":null}}');
CREATE TABLE gw_runs (
        tenant TEXT NOT NULL,
        response_id TEXT NOT NULL,
        owner TEXT NOT NULL,
        lease_until DOUBLE PRECISION NOT NULL,
        crashes BIGINT NOT NULL,
        resumable_by TEXT,
        lane TEXT,
        place BIGINT NOT NULL,
        stop TEXT, journal_id TEXT,
        PRIMARY KEY (response_id, tenant)
    );
INSERT INTO "gw_runs" VALUES('default','resp_01a2e1ce39dee4b4a4dac1f6504cc796','01a2e1ce39ded155a0122dcf5d21b928',1.79908471965700340272e+09,0,NULL,NULL,0,NULL,NULL);
INSERT INTO "gw_runs" VALUES('default','resp_01a2e1ce39e8178e21d01cad084fca48','01a2e1ce39e928532c17675aa84236b2',1.79908471965700340272e+09,0,'steps',NULL,0,NULL,NULL);
CREATE TABLE gw_spending (
        scope TEXT NOT NULL,
        month TEXT NOT NULL,
        cost DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (scope, month)
    );
CREATE TABLE gw_states (
        tenant TEXT NOT NULL,
        owner TEXT NOT NULL,
        response_id TEXT NOT NULL,
        number BIGINT NOT NULL,
        position BIGINT NOT NULL,
        is_whole BOOLEAN NOT NULL,
        updated_at DOUBLE PRECISION NOT NULL,
        change TEXT NOT NULL,
        PRIMARY KEY (owner, tenant, number)
    );
CREATE TABLE gw_steps (
        tenant TEXT NOT NULL,
        journal_id TEXT NOT NULL,
        number BIGINT NOT NULL,
        step TEXT NOT NULL,
        PRIMARY KEY (journal_id, tenant, number)
    );
CREATE TABLE gw_usage (
        hour BIGINT NOT NULL,
        tenant TEXT NOT NULL,
        key_id TEXT NOT NULL,
        model TEXT NOT NULL,
        upstream TEXT NOT NULL,
        requests BIGINT NOT NULL,
        input_tokens BIGINT NOT NULL,
        cached_tokens BIGINT NOT NULL,
        output_tokens BIGINT NOT NULL,
        cost DOUBLE PRECISION NOT NULL,
        estimated_requests BIGINT NOT NULL,
        unpriced_requests BIGINT NOT NULL,
        PRIMARY KEY (hour, tenant, key_id, model, upstream)
    );
INSERT INTO "gw_usage" VALUES(1799082000,'default','','echo','',5,72,0,23,0.0,5,0);
INSERT INTO "gw_usage" VALUES(1799082000,'default','','endless','',2,1,0,1,0.0,1,0);
INSERT INTO "gw_usage" VALUES(1799082000,'default','','failing','',2,5,0,6,0.0,2,0);
INSERT INTO "gw_usage" VALUES(1799082000,'default','','rich','',1,7,0,11,0.0,0,0);
INSERT INTO "gw_usage" VALUES(1799082000,'default','','steps','',1,0,0,0,0.0,0,0);
CREATE TABLE gw_usage_writers (
        id TEXT PRIMARY KEY,
        last_batch BIGINT NOT NULL,
        written_at DOUBLE PRECISION NOT NULL
    );
INSERT INTO "gw_usage_writers" VALUES('01a2e1ce35eec38aaa78495b964f8ab1',1,1.79908471859701585768e+09);
CREATE TABLE gw_webhooks (
        id TEXT NOT NULL,
        url TEXT NOT NULL,
        body TEXT NOT NULL,
        created_at DOUBLE PRECISION NOT NULL,
        due_at DOUBLE PRECISION NOT NULL,
        attempts BIGINT NOT NULL,
        PRIMARY KEY (id, url)
    );
CREATE INDEX gw_responses_by_age ON gw_responses (tenant, created_at) WHERE created_at > 0;
CREATE INDEX gw_responses_by_parent ON gw_responses (previous_id, tenant) WHERE previous_id IS NOT NULL;
CREATE INDEX gw_responses_by_conversation ON gw_responses (conversation_id)
        WHERE conversation_id IS NOT NULL;
CREATE INDEX gw_responses_by_expiry ON gw_responses (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX gw_item_owners_by_response ON gw_item_owners (response_id);
CREATE INDEX gw_runs_by_owner ON gw_runs (owner);
CREATE INDEX gw_runs_by_lane ON gw_runs (lane, tenant) WHERE lane IS NOT NULL;
CREATE INDEX gw_idempotency_by_expiry ON gw_idempotency (expires_at);
CREATE INDEX gw_conversation_items_in_order ON gw_conversation_items (conversation_id, position)
        WHERE position >= 0
    ;
CREATE INDEX gw_runs_by_lease ON gw_runs (lease_until);
CREATE INDEX gw_pauses_by_journal ON gw_pauses (journal_id);
CREATE INDEX gw_pauses_by_response ON gw_pauses (response_id);
CREATE INDEX gw_pauses_by_conversation ON gw_pauses (conversation_id) WHERE conversation_id IS NOT NULL;
CREATE INDEX gw_pauses_by_expiry ON gw_pauses (expires_at);
CREATE INDEX gw_inbox_by_expiry ON gw_inbox (expires_at);
CREATE INDEX gw_states_by_age ON gw_states (updated_at) WHERE position < 0;
CREATE INDEX gw_webhooks_by_due ON gw_webhooks (due_at);
CREATE INDEX gw_accounts_by_revision ON gw_accounts (revision);
COMMIT;

tapdiff-snapshot: 1
calls:
  - test: test_helpdesk.py::test_shipped_order
    url: http://127.0.0.1/v1/responses
    request-headers: {user-agent: OpenAI/Python}
    request: &request-1
      model: scripted-model
      input: [{role: user, content: "Where is my order A-1001?"}]
      instructions: &instructions-1 |
        You are the help desk of a bookshop.
        Be brief.
        Never promise a delivery date.
      store: false
      tools: &tools-1
        - type: function
          name: get_order
          description: Look up an order's item and status.
          parameters: {type: object, properties: {order_id: {type: string}}, required: [order_id], additionalProperties: false}
          strict: true
    status: 200
    response-headers: {content-type: application/json, server: scripted-server}
    response: &response-1
      id: resp_e99c2c001
      created_at: 1000000000
      model: scripted-model
      object: response
      error: null
      parallel_tool_calls: true
      reasoning: {effort: null, summary: null}
      text: {format: {type: text}}
      tool_choice: auto
      truncation: disabled
      instructions: *instructions-1
      max_output_tokens: null
      metadata: {}
      previous_response_id: null
      store: false
      temperature: 1.0
      top_p: 1.0
      user: null
      tools: *tools-1
      status: completed
      incomplete_details: null
      output:
        - id: fc_e99c2c001
          type: function_call
          status: completed
          call_id: call_e99c2c001
          name: get_order
          arguments: '{"order_id":"A-1001"}'
      usage:
        input_tokens: 76
        input_tokens_details: {cached_tokens: 0, cache_write_tokens: 0}
        output_tokens: 7
        output_tokens_details: {reasoning_tokens: 0}
        total_tokens: 83

  - test: test_helpdesk.py::test_shipped_order
    url: http://127.0.0.1/v1/responses
    request-headers: {user-agent: OpenAI/Python}
    request:
      <<: *request-1
      input:
        - {role: user, content: "Where is my order A-1001?"}
        - {type: function_call, call_id: call_e99c2c001, name: get_order, arguments: '{"order_id":"A-1001"}'}
        - type: function_call_output
          call_id: call_e99c2c001
          output: '{"order_id": "A-1001", "item": "Middlemarch", "status": "shipped"}'
    status: 200
    response-headers: {content-type: application/json, server: scripted-server}
    response:
      <<: *response-1
      id: resp_e99c2c002
      output:
        - id: msg_e99c2c001
          type: message
          status: completed
          role: assistant
          content: [{type: output_text, text: Order A-1001 (Middlemarch) is shipped., annotations: [], logprobs: []}]
      usage:
        input_tokens: 110
        input_tokens_details: {cached_tokens: 0, cache_write_tokens: 0}
        output_tokens: 10
        output_tokens_details: {reasoning_tokens: 0}
        total_tokens: 120

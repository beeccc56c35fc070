// With no validatorUrl, Swagger UI would send the document's address to its online validator.
SwaggerUIBundle({ url: "/openapi.json", dom_id: "#docs", deepLinking: true, validatorUrl: null });

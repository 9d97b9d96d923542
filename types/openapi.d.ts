/** The `Idempotency-Key` header, as an OpenAPI 3 Parameter Object. */
export const parameter: {
  name: string;
  in: 'header';
  required: boolean;
  description: string;
  schema: { type: 'string'; minLength: number; maxLength: number; pattern: string };
};

/** An OpenAPI 3 Response Object. */
export interface RefusalResponse {
  description: string;
  headers?: Record<string, { description: string; schema: Record<string, any> }>;
  content: { 'application/problem+json': { schema: Record<string, any> } };
}

/** Each refusal of a guard, by status. Spread it before a route's own responses. */
export const responses: Record<400 | 409 | 410 | 413 | 422 | 500 | 503, RefusalResponse>;

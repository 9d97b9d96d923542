'use strict';

// dynalite, which stands in for DynamoDB. Run as a program, this file is that server.

const { HOST, retry } = require('./processes');

const CREDENTIALS = { accessKeyId: 'oncekey', secretAccessKey: 'oncekey' };

function dynamoClient(port, options) {
  const { DynamoDBClient } = require('@aws-sdk/client-dynamodb');
  const endpoint = `http://${HOST}:${port}`;
  return new DynamoDBClient({
    endpoint,
    region: 'us-east-1',
    credentials: CREDENTIALS,
    defaultsMode: 'legacy',
    ...options,
  });
}

/** The environment under which a client with no options finds it. */
const dynamoEnv = (port) => ({
  AWS_ENDPOINT_URL: `http://${HOST}:${port}`,
  AWS_REGION: 'us-east-1',
  AWS_ACCESS_KEY_ID: CREDENTIALS.accessKeyId,
  AWS_SECRET_ACCESS_KEY: CREDENTIALS.secretAccessKey,
  AWS_EC2_METADATA_DISABLED: 'true',
});

async function createTable(port, definition) {
  const { CreateTableCommand, DescribeTableCommand } = require('@aws-sdk/client-dynamodb');
  const client = dynamoClient(port);
  await client.send(new CreateTableCommand(definition));
  await retry(async () => {
    const { Table } = await client.send(
      new DescribeTableCommand({ TableName: definition.TableName }),
    );
    if (Table.TableStatus !== 'ACTIVE') throw new Error('The table is not ready');
  }).finally(() => client.destroy());
}

async function launchDynamo(group, port) {
  group.spawn(process.execPath, [__filename, String(port)]);
  await retry(() => fetch(`http://${HOST}:${port}`).then((response) => response.text()));
}

module.exports = { createTable, dynamoClient, dynamoEnv, launchDynamo };

if (require.main === module) {
  const server = require('dynalite')({ createTableMs: 0, deleteTableMs: 0 });
  // Node would close an idle connection just as a client sends on it.
  server.keepAliveTimeout = 0;
  server.listen(Number(process.argv[2]), HOST);
}
